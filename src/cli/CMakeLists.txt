find_package(CLI11 REQUIRED)
find_package(indicators REQUIRED)
skerry_layer(cli USES engine check PRIVATE CLI11::CLI11 indicators::indicators EXCLUDE "main.cpp$")
