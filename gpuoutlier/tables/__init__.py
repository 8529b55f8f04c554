"""Files in and out, for the command line. DuckDB does the bulk reading and writing.

``source`` puts a file's cells, as they are spelt, into a table. For delimited text, ``layout`` first finds
the separator and the header. ``numbers`` then decides which columns hold numbers, and reads them.
``selection`` picks the id and the columns to score, and ``output`` writes rows with their scores.

No name or cell from a file is ever part of an SQL statement: columns go by position, as c0, c1 and so on,
and all else is a bound parameter.
"""
