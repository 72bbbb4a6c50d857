"""Label formats. Each reader's `find` takes a `Tree` and returns a `Reading`, or None if the labels are not its own."""
