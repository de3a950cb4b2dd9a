"""The only code that knows other libraries' private names, a module a library. Importing one loads no library."""
