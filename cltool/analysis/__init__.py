"""What a trained model shows: divergence, flatness, expertise and bounds."""
