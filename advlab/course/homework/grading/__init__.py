"""Grade a class, from the course system's export to the sheet that goes back into it.

commands     the steps in their order
exports      which files are whose
unpacking    zip files
submissions  which of a student's files is the homework
classroom    checks them all, and says where points are missing through no fault of the solution
gradebook    the table and the feedback
roster       the course system's own grade sheet
sheets       CSV files
"""
