"""The features stage turns events and dimension tables into the table `features`.

That table holds readable values, in one column for each field.
"""
