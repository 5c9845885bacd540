"""Users' files and objects, read and checked. `prepare` turns them into `Data`."""
