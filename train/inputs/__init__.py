"""What training reads: words, pictures and their cached features, in batches."""
