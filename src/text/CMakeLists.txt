find_package(nlohmann_json REQUIRED)
find_package(PCRE2 CONFIG REQUIRED COMPONENTS 8BIT)
find_package(utf8proc REQUIRED)
skerry_layer(text USES files PUBLIC nlohmann_json::nlohmann_json PRIVATE PCRE2::8BIT utf8proc::utf8proc)
