"""Label formats. Each reader's `find` takes a `Tree`, and returns a `DatasetSource` if the labels are its own."""
