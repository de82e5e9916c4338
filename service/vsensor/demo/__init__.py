"""Simulated structures that stream into the service, with sensors that can be broken."""
