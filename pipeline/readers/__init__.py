"""One reader for each format, recognised by content. All yield the same columns."""
