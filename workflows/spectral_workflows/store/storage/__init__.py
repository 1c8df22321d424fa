"""Files and the writer's lock, in a folder or in S3."""
