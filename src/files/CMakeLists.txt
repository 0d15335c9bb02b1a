find_package(CURL 7.87 REQUIRED)
find_package(hwy REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(nlohmann_json REQUIRED)
skerry_layer(files USES graph PRIVATE CURL::libcurl hwy::hwy OpenSSL::Crypto nlohmann_json::nlohmann_json)
# Its loops over whole tensors need the vectoriser.
set_source_files_properties(convert/quantise.cpp PROPERTIES COMPILE_OPTIONS -O3)
