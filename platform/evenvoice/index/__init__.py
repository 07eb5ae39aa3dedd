"""A speaker index on disk: `nested` codes, sorted so that their prefixes are cells."""
