"""Many runs as one table or page."""
