FROM python:3.12-slim AS build
COPY . /source
RUN python -m venv /opt/streamnb && /opt/streamnb/bin/pip install --no-cache-dir '/source[fast,registry,web]'

FROM python:3.12-slim
COPY --from=build /opt/streamnb /opt/streamnb
RUN useradd --uid 10001 --no-create-home streamnb \
    && install -d -o streamnb -g streamnb /var/cache/streamnb /var/lib/streamnb

# Numba compiles at first use, and needs a writable folder even on a read-only file system.
# Keep this one in a volume, and only the first start waits for the compiler.
ENV PATH=/opt/streamnb/bin:$PATH \
    NUMBA_CACHE_DIR=/var/cache/streamnb \
    PYTHONUNBUFFERED=1
VOLUME /var/cache/streamnb

USER 10001
WORKDIR /var/lib/streamnb
ENTRYPOINT ["streamnb"]
CMD ["--help"]
