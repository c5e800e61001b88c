"""Learning one domain on a device, with no files involved."""
