"""The layers inside an author's class, and the stock class that it extends."""
