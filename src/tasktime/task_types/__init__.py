"""Task types as data: their sizes and terms, the built-in ones, and those that users define."""
