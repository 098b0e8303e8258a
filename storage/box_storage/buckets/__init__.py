"""Object stores: S3, or a folder."""
