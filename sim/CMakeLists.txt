# Everything lands in one directory, which can be moved: gpusim finds the rest beside itself.
file(GLOB state_sources CONFIGURE_DEPENDS state/*.c)

# The library is never sanitized, because programs that are not must be able to load it.
file(GLOB nvml_sources CONFIGURE_DEPENDS nvml/*.c)
add_library(sim_nvml OBJECT ${nvml_sources} ${state_sources} ${PROJECT_SOURCE_DIR}/src/base/clock.c)
target_include_directories(sim_nvml PRIVATE . ${PROJECT_SOURCE_DIR}/src)
target_compile_options(sim_nvml PRIVATE -fno-sanitize=all)

# The variants differ only in the symbols that they export.
function(add_nvml_variant variant file_name)
    set(script ${CMAKE_CURRENT_SOURCE_DIR}/nvml/${variant}.map)
    add_library(sim_nvml_${variant} MODULE $<TARGET_OBJECTS:sim_nvml>)
    set_target_properties(sim_nvml_${variant} PROPERTIES
        OUTPUT_NAME ${file_name} SUFFIX .so.1 LINK_DEPENDS ${script})
    target_link_options(sim_nvml_${variant} PRIVATE -fno-sanitize=all
        LINKER:-soname,libnvidia-ml.so.1 LINKER:--version-script=${script} LINKER:--no-undefined)
    target_link_libraries(sim_nvml_${variant} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
endfunction()
add_nvml_variant(full nvidia-ml)
add_nvml_variant(old nvidia-ml-old)
add_nvml_variant(minimal nvidia-ml-minimal)

add_library(sim_common STATIC ${state_sources} client/client.c)
target_include_directories(sim_common PUBLIC .)
target_link_libraries(sim_common PUBLIC warden_base ${CMAKE_DL_LIBS})

add_executable(nvidia-smi smi/main.c)
target_link_libraries(nvidia-smi PRIVATE sim_common)

file(GLOB gpusim_sources CONFIGURE_DEPENDS gpusim/*.c)
add_executable(gpusim ${gpusim_sources})
target_link_libraries(gpusim PRIVATE sim_common)
add_dependencies(gpusim nvidia-smi sim_nvml_full sim_nvml_old sim_nvml_minimal)

file(GLOB nodes CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} nodes/*.json)
foreach(node ${nodes})
    configure_file(${node} ${node} COPYONLY)
endforeach()

add_subdirectory(kubelet)
