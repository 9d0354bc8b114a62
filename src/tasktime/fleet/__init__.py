"""What runs on a fleet, and where more should go. Nothing here reads a clock or keeps a file."""
