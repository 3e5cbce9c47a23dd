"""A fake of the smac package, which tests add to sys.path."""
