"""Files that evenvoice keeps: features, embeddings and trial results."""
