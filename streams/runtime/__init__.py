"""What all roles of a process share: connections, supervision and instrumentation."""
