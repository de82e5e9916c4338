"""Fitting the ridge FIR filters that every kind of model has."""
