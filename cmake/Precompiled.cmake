# Parsing the same few headers is a third of what most sources cost to compile. GCC accepts a header that was compiled
# with other options and may then crash, so a layer with options of its own has its own, and such a source has none.
foreach(layer base server cli)
  target_precompile_headers(skerry_${layer} PRIVATE
    <algorithm> <filesystem> <functional> <map> <memory> <optional> <span> <string> <unordered_map> <variant> <vector>
    <fmt/format.h>)
endforeach()

set(plain_layers graph plan check files text models ranks engine)
foreach(layer IN LISTS plain_layers)
  target_precompile_headers(skerry_${layer} REUSE_FROM skerry_base)
endforeach()

foreach(layer base server cli ${plain_layers})
  get_target_property(sources skerry_${layer} SOURCES)
  foreach(source IN LISTS sources)
    get_source_file_property(options "${source}" TARGET_DIRECTORY skerry_${layer} COMPILE_OPTIONS)
    if(options)
      set_source_files_properties("${source}" TARGET_DIRECTORY skerry_${layer} PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
    endif()
  endforeach()
endforeach()
