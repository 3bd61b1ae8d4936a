"""What is fitted on validation once the weights are final."""
