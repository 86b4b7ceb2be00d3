"""The API's routes, one module for each subject, with the shapes that they take and give."""
