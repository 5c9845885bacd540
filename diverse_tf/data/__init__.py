"""Read and check users' files and objects. `prepare` turns them into `Data`."""
