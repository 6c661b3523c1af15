# SPDX-License-Identifier: GPL-2.0
pkg_check_modules(glib REQUIRED IMPORTED_TARGET glib-2.0)
set(harness ${PROJECT_SOURCE_DIR}/build/deps/tools/tools/testing/selftests)
add_compile_definitions($<$<COMPILE_LANGUAGE:C>:_GNU_SOURCE>)
add_compile_options($<$<COMPILE_LANGUAGE:C>:-Wno-unused-parameter>)

file(GLOB model_sources CONFIGURE_DEPENDS rig/model/*.cpp)
add_library(pt_model MODULE ${model_sources})
target_link_libraries(pt_model PRIVATE PkgConfig::glib Zydis)
add_library(qemu_mends MODULE rig/mends.cpp)
target_link_libraries(qemu_mends PRIVATE PkgConfig::glib)
set_target_properties(pt_model qemu_mends PROPERTIES
                      CXX_VISIBILITY_PRESET hidden INTERPROCEDURAL_OPTIMIZATION ON)

# The guest runs this program's code at its own addresses, with no thread-local canary.
file(GLOB vmm_sources CONFIGURE_DEPENDS vmm/*.c)
add_executable(test-vmm ${vmm_sources})
target_compile_options(test-vmm PRIVATE -fno-stack-protector -g)
# It takes interrupts on its own stack, has no SSE, and sees no data of this program.
set_source_files_properties(vmm/guests.c PROPERTIES
                            COMPILE_OPTIONS "-mno-red-zone;-mgeneral-regs-only;-fno-jump-tables")
target_link_options(test-vmm PRIVATE -no-pie)

add_library(firmware_code OBJECT firmware/guest.c)
target_compile_options(firmware_code PRIVATE -m32 -ffreestanding -fno-pic -fno-stack-protector
                       -fno-asynchronous-unwind-tables -mgeneral-regs-only -Wno-array-bounds)
add_custom_command(
  OUTPUT guest.bin
  COMMAND ${CMAKE_LINKER} -m elf_i386 -z noexecstack -T ${CMAKE_CURRENT_SOURCE_DIR}/firmware/image.ld
          $<TARGET_OBJECTS:firmware_code> -o guest.bin
  DEPENDS firmware_code $<TARGET_OBJECTS:firmware_code> firmware/image.ld)
add_custom_target(firmware DEPENDS guest.bin)
configure_file(firmware-guest firmware-guest COPYONLY)

file(GLOB lib_sources CONFIGURE_DEPENDS lib/*.c)
add_library(test_lib STATIC ${lib_sources})
target_include_directories(test_lib PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_include_directories(test_lib SYSTEM PUBLIC ${harness})
target_link_libraries(test_lib PUBLIC PkgConfig::libraries)
add_executable(rig-ask rig/ask.c)
add_executable(with-events bench/with_events.c)
target_link_libraries(with-events PRIVATE test_lib)
add_executable(requests bench/requests.c)
add_custom_target(rig DEPENDS pt_model qemu_mends test-vmm firmware rig-ask kvmpt)
configure_file(linux-guest linux-guest COPYONLY)

add_custom_target(host_tests)
file(GLOB host_tests CONFIGURE_DEPENDS host/*_test.c vmx/*_test.c)
foreach(source ${host_tests})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_compile_options(${name} PRIVATE -O1 -Wno-sign-compare)
  target_link_libraries(${name} PRIVATE test_lib)
  add_dependencies(host_tests ${name})
endforeach()
# The demo does without the tests, and so without their harness.
file(GLOB has_harness CONFIGURE_DEPENDS ${harness}/kselftest_harness.h)
if(has_harness)
  add_dependencies(rig host_tests with-events requests)
endif()

# What the judges, the benchmark and a few scenes run.
add_custom_target(tools)
file(GLOB tool_sources CONFIGURE_DEPENDS tools/*.cpp)
foreach(source ${tool_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE kvmpt_core)
  add_dependencies(tools ${name})
endforeach()

add_executable(capture replay/capture.cpp replay/capture_file.cpp)
add_executable(replay-capture replay/replay.cpp replay/replayed_probes.cpp replay/stand_in_code.cpp
                              replay/capture_file.cpp)
foreach(name capture replay-capture)
  target_link_libraries(${name} PRIVATE kvmpt_core)
  add_dependencies(tools ${name})
endforeach()

file(GLOB unit_sources CONFIGURE_DEPENDS unit/*.cpp)
add_executable(unit_tests ${unit_sources})
target_link_libraries(unit_tests PRIVATE kvmpt_core gmock gtest_main gtest rapidcheck)
# They are short to run and long to optimize.
target_compile_options(unit_tests PRIVATE -O0)
precompile(unit_tests <gmock/gmock.h> <rapidcheck.h>)
unite_by_folder(unit_tests)

if(KVMPT_SANITIZE)
  add_custom_target(sanitized DEPENDS unit_tests kvmpt reader_fuzz netlink_fuzz)
  foreach(name reader_fuzz netlink_fuzz)
    add_executable(${name} fuzz/${name}.cpp)
    target_link_libraries(${name} PRIVATE kvmpt_core -fsanitize=fuzzer)
  endforeach()
endif()
