"""What streamnb costs, beside what a user would write instead."""
