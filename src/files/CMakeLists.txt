find_package(CURL REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(nlohmann_json REQUIRED)
skerry_layer(files USES graph PRIVATE CURL::libcurl OpenSSL::Crypto nlohmann_json::nlohmann_json)
