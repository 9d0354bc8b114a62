"""Tables with one request a row: delimited text or JSON, in our columns or in common ones."""
