"""The HDF5 store: its schema, its writer and its reader."""
