/* What the wrappers of Vulkan share. */
#ifndef DG_TESTS_FAULTS_VULKAN_H
#define DG_TESTS_FAULTS_VULKAN_H

#include <stdatomic.h>
#include <vulkan/vulkan.h>

#include "tests/faults/switchboard.h"

extern atomic_int driver_objects; /* that the device has */

/* Aborts with the complaint unless the condition holds. */
void driver_require(bool condition, const char *complaint);

#endif
