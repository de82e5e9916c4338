"""What the engine needs beside the filters: error bands, drift, and the thresholds for finding faults."""
