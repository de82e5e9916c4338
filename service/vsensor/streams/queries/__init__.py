"""What dashboards, watchers and exports read of a stream."""
