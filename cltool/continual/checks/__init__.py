"""The default gates: checks that tell a broken delivery of data from one that is only different."""
