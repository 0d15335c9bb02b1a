find_package(CURL 7.87 REQUIRED)
find_package(hwy REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(nlohmann_json REQUIRED)
find_library(LIBSNDFILE sndfile REQUIRED)
find_library(LIBSOXR soxr REQUIRED)
find_path(LIBSNDFILE_HEADERS sndfile.h REQUIRED)
find_path(LIBSOXR_HEADERS soxr.h REQUIRED)
skerry_layer(files USES graph PRIVATE CURL::libcurl hwy::hwy OpenSSL::Crypto nlohmann_json::nlohmann_json
             ${LIBSNDFILE} ${LIBSOXR})
set_source_files_properties(audio.cpp PROPERTIES INCLUDE_DIRECTORIES "${LIBSNDFILE_HEADERS};${LIBSOXR_HEADERS}")
# Its loops over whole tensors need the vectoriser.
set_source_files_properties(convert/quantise.cpp PROPERTIES COMPILE_OPTIONS -O3)
