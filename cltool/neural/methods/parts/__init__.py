"""What methods are built from: memories, teachers, penalties and optimisers."""
