"""The commands: each module parses, calls one function of the library and prints."""
