"""What rests on disk: SQL rows and blobs."""
