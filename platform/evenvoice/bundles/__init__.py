"""Selected models as folders that outlive their sweep, and predicting with them."""
