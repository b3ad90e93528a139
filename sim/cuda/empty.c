/* Stands for each library of the driver that is not simulated: it loads, and has no functions. */
const char gpusim_empty_library[] = "This library only holds a place in a simulated driver.";
