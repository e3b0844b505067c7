"""Datasets over arrays, files and other datasets."""
