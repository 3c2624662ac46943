name: property
