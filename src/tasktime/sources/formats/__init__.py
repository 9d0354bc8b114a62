"""One reader per format. Each has `recognises` and `read`; `sources.reading` lists them."""
