"""What the files, folders, names and columns of a data set mean."""
