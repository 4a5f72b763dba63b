open("their-sitecustomize-ran", "w").close()
