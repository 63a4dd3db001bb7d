"""What starts from calls and not from signal."""
