"""Task types as data: their sizes and terms, the built-in ones, and measuring a task's arguments."""
