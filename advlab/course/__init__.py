"""What the course needs beyond the algorithms: demos, the report and homework."""
