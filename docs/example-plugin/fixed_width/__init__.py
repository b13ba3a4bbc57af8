"""A plugin for streamdag: a processor, a reader and a writer."""
